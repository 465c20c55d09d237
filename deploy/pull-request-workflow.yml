# Judges a pull request on an arcfleet fleet when it is given the label `arcfleet`.
# Copy it to .github/workflows/arcfleet.yml; arcfleet's docs/pull-requests.md has the other steps.
#
# pull_request_target gives this workflow the repository's secrets, also for a fork's pull request.
# So it checks nothing out, and no step may run or read anything from the pull request.
name: arcfleet

on:
  pull_request_target:
    types: [labeled]

permissions:
  contents: read
  pull-requests: write

jobs:
  judge:
    if: github.event.label.name == 'arcfleet'
    runs-on: ubuntu-24.04
    timeout-minutes: 330
    concurrency: arcfleet-${{ github.event.pull_request.number }}
    defaults:
      run:
        shell: bash
    env:
      GH_REPO: ${{ github.repository }}
      NUMBER: ${{ github.event.pull_request.number }}
      BASE: ${{ github.event.pull_request.base.ref }}
      # The commit that was labelled. A later push does not change it.
      HEAD: ${{ github.event.pull_request.head.sha }}
    steps:
      - name: Install arcfleet
        env:
          PACKAGE: ${{ vars.ARCFLEET_PACKAGE }}
        run: pipx install "${PACKAGE:?set the repository variable ARCFLEET_PACKAGE}"

      - name: Read the job file from the default branch
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh api "repos/$GH_REPO/contents/.github/arcfleet.yaml" \
            --header "Accept: application/vnd.github.raw+json" > job.yaml

      - name: Run it on the fleet
        env:
          ARCFLEET_HOME: ${{ runner.temp }}/arcfleet
          LOGIN: ${{ secrets.ARCFLEET_LOGIN }}
        run: |
          umask 077
          mkdir -p "$ARCFLEET_HOME"
          printf '%s' "${LOGIN:?set the repository secret ARCFLEET_LOGIN}" > "$ARCFLEET_HOME/login.json"
          # The progress quotes the rigs, and the runner would obey a `::command::` in it.
          resume=$(head -c 16 /dev/urandom | sha256sum | cut -d ' ' -f 1)
          echo "::stop-commands::$resume" >&2
          trap 'echo "::$resume::" >&2' EXIT
          arcfleet pr "$GH_REPO#$NUMBER" job.yaml --base "$BASE" --head "$HEAD" \
            --timeout 5h --fail-on regression --format markdown > report.md

      - name: Update the comment
        # Also after a failure, so that the verdict on an earlier commit never stays up.
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
          MARK: <!-- arcfleet -->
        run: |
          if [ ! -s report.md ]; then
            echo "arcfleet could not judge commit $HEAD: see [the log]($RUN)." > report.md
          fi
          printf '%s\n' "$MARK" | cat - report.md > comment.md
          ours='.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))'
          ids=$(gh api --paginate "repos/$GH_REPO/issues/$NUMBER/comments" --jq ".[] | select($ours) | .id")
          if [ -n "$ids" ]; then
            gh api --silent --method PATCH "repos/$GH_REPO/issues/comments/${ids%%$'\n'*}" --field body=@comment.md
          else
            gh api --silent "repos/$GH_REPO/issues/$NUMBER/comments" --field body=@comment.md
          fi
