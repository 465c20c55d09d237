# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a rig that stays away is gone, and one that only restarts is not
    interval: 1m
    input_series:
      - {series: 'arcfleet_rig_up{rig="away"}', values: "1 0x20"}
      - {series: 'arcfleet_rig_up{rig="back"}', values: "1 0x4 1x15"}
    alert_rule_test:
      - {eval_time: 5m, alertname: RigGone}
      - eval_time: 12m
        alertname: RigGone
        exp_alerts:
          - exp_labels: {rig: away, severity: warning}
            exp_annotations: {summary: away has been offline for 10 minutes.}

  - name: memory is low below 1 GiB
    interval: 1m
    input_series:
      - {series: 'arcfleet_rig_memory_available_bytes{rig="tight"}', values: "8e9 314572800x5"}
      - {series: 'arcfleet_rig_memory_available_bytes{rig="roomy"}', values: "8e9 2e9x5"}
    alert_rule_test:
      - {eval_time: 1m, alertname: RigMemoryLow}
      - eval_time: 3m
        alertname: RigMemoryLow
        exp_alerts:
          - exp_labels: {rig: tight, severity: warning}
            exp_annotations: {summary: tight has 300MiB of memory available and may hang.}

  - name: the first wrong output fires, and the alert clears by itself
    interval: 1m
    input_series:
      - {series: 'arcfleet_trials_total{outcome="wrong_output"}', values: "0x4 1x30"}
      - {series: 'arcfleet_trials_total{outcome="ok"}', values: "0+1x35"}
    alert_rule_test:
      - {eval_time: 4m, alertname: WrongOutput}
      - eval_time: 6m
        alertname: WrongOutput
        exp_alerts:
          - exp_labels: {outcome: wrong_output, severity: warning}
            exp_annotations: {summary: A trial failed the output check in the last 15 minutes.}
      - {eval_time: 25m, alertname: WrongOutput}

  - name: a long wait is stuck only where no trial ends
    interval: 1m
    input_series:
      - {series: 'arcfleet_queue_wait_seconds{instance="stuck"}', values: "0+60x80"}
      - {series: 'arcfleet_trials_total{instance="stuck", outcome="ok"}', values: "7x80"}
      - {series: 'arcfleet_queue_wait_seconds{instance="busy"}', values: "0+60x80"}
      - {series: 'arcfleet_trials_total{instance="busy", outcome="ok"}', values: "0+1x80"}
    alert_rule_test:
      - {eval_time: 55m, alertname: QueueStuck}
      - eval_time: 70m
        alertname: QueueStuck
        exp_alerts:
          - exp_labels: {instance: stuck, severity: warning}
            exp_annotations:
              summary: A job has waited for over an hour, and no trial has ended in that time.

  - name: the controller is down when its address or its scheduler does not answer
    interval: 1m
    input_series:
      - {series: 'up{job="arcfleet", instance="a"}', values: "1 0x5"}
      - {series: 'up{job="arcfleet", instance="b"}', values: "1x6"}
      - {series: 'arcfleet_scheduler_up{job="arcfleet", instance="b"}', values: "1 0x5"}
    alert_rule_test:
      - {eval_time: 2m, alertname: ControllerDown}
      - eval_time: 4m
        alertname: ControllerDown
        exp_alerts:
          - exp_labels: {job: arcfleet, instance: a, severity: critical}
            exp_annotations: {summary: The controller at a is not answering.}
          - exp_labels: {job: arcfleet, instance: b, severity: critical}
            exp_annotations: {summary: The controller at b is not answering.}

  - name: a target that fails for half an hour is reported, and one that recovers is not
    interval: 1m
    input_series:
      - {series: 'arcfleet_target_failing{target="chat"}', values: "1x40"}
      - {series: 'arcfleet_target_failing{target="mail"}', values: "1x10 0x30"}
    alert_rule_test:
      - {eval_time: 25m, alertname: TargetFailing}
      - eval_time: 35m
        alertname: TargetFailing
        exp_alerts:
          - exp_labels: {target: chat, severity: warning}
            exp_annotations: {summary: Notices have not reached the target chat for 30 minutes.}
