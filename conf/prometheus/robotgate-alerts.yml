groups:
  - name: robotgate
    rules:
      - alert: RobotgateDown
        expr: up{job="robotgate"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "robotgate on {{ $labels.instance }} does not answer."

      - alert: RobotgateReloadFailing
        expr: >-
          robotgate_config_ok == 0 or (robotgate_site_config_ok == 0 and robotgate_site_loaded == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A change is not in force on {{ $labels.instance }}. `robotgate check` says why."

      - alert: RobotgateRestartNeeded
        expr: robotgate_restart_needed == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "A change on {{ $labels.instance }} awaits a restart. The status page names the setting."

      - alert: RobotgateSiteNotLoaded
        expr: robotgate_site_loaded == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.site }} failed to load and is not being served."

      - alert: RobotgateRulesStale
        expr: robotgate_rules_ok == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The robots.txt of {{ $labels.site }} cannot be read, so an old copy or none is enforced."

      - alert: RobotgateSearchEngineThrottled
        expr: >-
          sum by (site, crawler) (increase(robotgate_search_engine_requests_total{applied="true",outcome=~"rate|visit-time|busy|crowd"}[20m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.crawler }} has been getting 429 or 503 on {{ $labels.site }} for an hour. Check that robotgate sees its real address, that no group names it with a rate, robot_concurrency, and whether there is a crowd."

      - alert: RobotgateSearchEngineForbiddenJump
        expr: >-
          sum by (site) (increase(robotgate_search_engine_forbidden_total[1h]))
          > 20 + 5 * sum by (site) (increase(robotgate_search_engine_forbidden_total[1d] offset 1h)) / 24
          or sum by (site) (increase(robotgate_search_engine_forbidden_total[1h])) > 20
          unless sum by (site) (increase(robotgate_search_engine_forbidden_total[1d] offset 1h))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Search engines get far more 403s on {{ $labels.site }} than before, and a 403 removes a page from the index."

      - alert: RobotgateRobotsShed
        expr: >-
          sum by (site) (rate(robotgate_requests_total{applied="true",outcome="busy"}[5m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Robots on {{ $labels.site }} have been shed for half an hour. Refuse the busiest in robots.txt, or raise robot_concurrency."

      - alert: RobotgateCrowdGuardOn
        expr: max by (site) (max_over_time(robotgate_crowd_guard[2m])) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The guard against crowds is on for {{ $labels.site }}, or would be in observe mode. Newcomers may have to press a button."

      - alert: RobotgateCrowdShutsOutRegulars
        expr: >-
          sum by (site) (rate(robotgate_crowd_requests_total{rank="regular",result="turned-away"}[5m]))
          > 0.05 * sum by (site) (rate(robotgate_crowd_requests_total{rank="regular"}[5m]))
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Even regulars are being turned away on {{ $labels.site }}. Look at the origin, and disallow the costly paths in robots.txt."

      - alert: RobotgateBrowserCheckPassesStopped
        expr: >-
          sum by (site) (increase(robotgate_browser_checks_total{result="passed"}[30m])) == 0
          and sum by (site) (increase(robotgate_browser_checks_total{result="given"}[30m])) > 10
          and sum by (site) (increase(robotgate_browser_checks_total{result="passed"}[2h] offset 30m)) > 40
          or max by (site) (robotgate_site_warning{kind="cookies-removed"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Browsers no longer pass the check on {{ $labels.site }} by themselves. Look for a change in a CDN or a front end."

      - alert: RobotgateOriginErrors
        expr: >-
          sum by (site) (rate(robotgate_upstream_errors_total[5m]))
          > 0.05 * sum by (site) (rate(robotgate_upstream_responses_total[5m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The origin of {{ $labels.site }} fails to answer more than one request in twenty."

      # A site that always has long polls is compared with its own last day.
      - alert: RobotgateOriginSlow
        expr: >-
          (1 - sum by (site) (rate(robotgate_upstream_response_seconds_bucket{le="2.5"}[5m]))
            / sum by (site) (rate(robotgate_upstream_response_seconds_count[5m])) > 0.25)
          > 3 * (1 - sum by (site) (rate(robotgate_upstream_response_seconds_bucket{le="2.5"}[1d] offset 30m))
            / sum by (site) (rate(robotgate_upstream_response_seconds_count[1d] offset 30m)))
          and sum by (site) (increase(robotgate_upstream_response_seconds_count[5m])) >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over a quarter of the responses of {{ $labels.site }} take more than 2.5 s. Its status page says who is loading it."

      - alert: RobotgateOriginFailing
        expr: max by (site) (robotgate_origin_failing) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The origin of {{ $labels.site }} is down, hangs, or answers with errors. The status page says which."

      - alert: RobotgateBrowsersGetServerErrors
        # Robots are left out, since they find broken URLs that no person meets.
        expr: >-
          sum by (site) (rate(robotgate_browser_server_errors_total[5m]))
          > 0.05 * sum by (site) (rate(robotgate_upstream_responses_total[5m]))
          unless max by (site) (robotgate_origin_failing) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "More than one response in twenty from the origin of {{ $labels.site }} is a server error for a browser."

      - alert: RobotgateCertificateExpiring
        # A certificate that lives for less than 40 days gets a quarter of its life instead.
        expr: >-
          robotgate_certificate_expiry_timestamp_seconds - time() < 10 * 86400
          unless robotgate_certificate_expiry_timestamp_seconds - time()
          > (robotgate_certificate_expiry_timestamp_seconds - robotgate_certificate_start_timestamp_seconds) / 4
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The certificate of {{ $labels.site }} will soon end."

      - alert: RobotgateAcmeFailing
        expr: robotgate_acme_ok == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.site }} cannot get a certificate. The status page gives the cause and the remedy."

      - alert: RobotgateStoreDown
        expr: robotgate_store_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use the shared store and keeps its own budgets."

      - alert: RobotgateAddressListFailing
        expr: robotgate_address_list_ok == 0
        for: 12h
        labels:
          severity: warning
        annotations:
          summary: "The list {{ $labels.list }} cannot be read."

      - alert: RobotgateAdditionWarning
        expr: robotgate_site_warning{kind="robots-add"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "An addition to the robots.txt of {{ $labels.site }} may shut out a search engine. See the status page."

      - alert: RobotgateRobotsTxtLost
        expr: robotgate_site_warning{kind="robots-lost"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The robots.txt of {{ $labels.site }} has turned to 404 or is empty, so its rules no longer apply."

      - alert: RobotgateNginxUsesAuthRequest
        expr: robotgate_site_warning{kind="nginx-auth-request"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "nginx asks about {{ $labels.site }} through auth_request, which can switch off the site's own password. See the status page."

      - alert: RobotgateQuestionsUnreadable
        expr: increase(robotgate_rejected_total{reason="unreadable-question"}[10m]) >= 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A front end asks {{ $labels.instance }} in a way that it cannot read, so requests pass unjudged. See the status page."

      - alert: RobotgateHistoryNotSaved
        expr: robotgate_history_ok == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot save its history. The status page says why."
