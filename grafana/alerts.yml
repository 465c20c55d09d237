groups:
  - name: arcfleet
    rules:
      - alert: RigGone
        expr: arcfleet_rig_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rig }} has been offline for 10 minutes."

      - alert: RigMemoryLow
        expr: arcfleet_rig_memory_available_bytes < 2 ^ 30
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rig }} has {{ $value | humanize1024 }}B of memory available and may hang."

      - alert: WrongOutput
        expr: increase(arcfleet_trials_total{outcome="wrong_output"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A trial failed the output check in the last 15 minutes."

      # Waiting behind other jobs is ordinary; waiting while no trial ends anywhere is not.
      - alert: QueueStuck
        expr: >
          arcfleet_queue_wait_seconds > 3600
          unless on (instance) increase(arcfleet_trials_total[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A job has waited for over an hour, and no trial has ended in that time."

      - alert: TargetFailing
        expr: arcfleet_target_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Notices have not reached the target {{ $labels.target }} for 30 minutes."

      - alert: ControllerDown
        expr: up{job="arcfleet"} == 0 or arcfleet_scheduler_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The controller at {{ $labels.instance }} is not answering."
