# For `promtool test rules`.
rule_files: [../../conf/prometheus/robotgate-alerts.yml]
evaluation_interval: 1m
tests:
  - name: RobotgateDown fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'up{instance="bad",job="robotgate"}', values: '0x800'}
      - {series: 'up{instance="good",job="robotgate"}', values: '1x800'}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count by (instance) (ALERTS{alertname="RobotgateDown",alertstate="firing"})'}
      - eval_time: 3m
        expr: 'count by (instance) (ALERTS{alertname="RobotgateDown",alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: RobotgateReloadFailing fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_config_ok{instance="bad"}', values: '0x800'}
      - {series: 'robotgate_config_ok{instance="good"}', values: '1x800'}
    promql_expr_test:
      - {eval_time: 4m, expr: 'count by (instance) (ALERTS{alertname="RobotgateReloadFailing",alertstate="firing"})'}
      - eval_time: 6m
        expr: 'count by (instance) (ALERTS{alertname="RobotgateReloadFailing",alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: RobotgateReloadFailing fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_site_config_ok{site="bad"}', values: '0x800'}
      - {series: 'robotgate_site_config_ok{site="good"}', values: '1x800'}
      - {series: 'robotgate_site_loaded{site="bad"}', values: '1x9'}
    promql_expr_test:
      - {eval_time: 4m, expr: 'count by (site) (ALERTS{alertname="RobotgateReloadFailing",alertstate="firing"})'}
      - eval_time: 6m
        expr: 'count by (site) (ALERTS{alertname="RobotgateReloadFailing",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateRestartNeeded fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_restart_needed{instance="bad"}', values: '1x800'}
      - {series: 'robotgate_restart_needed{instance="good"}', values: '0x800'}
    promql_expr_test:
      - {eval_time: 29m, expr: 'count by (instance) (ALERTS{alertname="RobotgateRestartNeeded",alertstate="firing"})'}
      - eval_time: 31m
        expr: 'count by (instance) (ALERTS{alertname="RobotgateRestartNeeded",alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: RobotgateSiteNotLoaded fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_site_loaded{site="bad"}', values: '0x800'}
      - {series: 'robotgate_site_loaded{site="good"}', values: '1x800'}
    promql_expr_test:
      - {eval_time: 0m, expr: 'count by (site) (ALERTS{alertname="RobotgateSiteNotLoaded",alertstate="firing"})'}
      - eval_time: 2m
        expr: 'count by (site) (ALERTS{alertname="RobotgateSiteNotLoaded",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateRulesStale fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_rules_ok{site="bad"}', values: '0x800'}
      - {series: 'robotgate_rules_ok{site="good"}', values: '1x800'}
    promql_expr_test:
      - {eval_time: 29m, expr: 'count by (site) (ALERTS{alertname="RobotgateRulesStale",alertstate="firing"})'}
      - eval_time: 31m
        expr: 'count by (site) (ALERTS{alertname="RobotgateRulesStale",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateSearchEngineThrottled fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_search_engine_requests_total{site="bad",crawler="Googlebot",applied="true",outcome="rate"}', values: '0+1x70'}
      - {series: 'robotgate_search_engine_requests_total{site="good",crawler="Googlebot",applied="false",outcome="rate"}', values: '0+1x70'}
      - {series: 'robotgate_crawler_requests_total{site="impostors",crawler="Googlebot",class="search",applied="true",outcome="rate"}', values: '0+1x70'}
    promql_expr_test:
      - {eval_time: 55m, expr: 'count by (site) (ALERTS{alertname="RobotgateSearchEngineThrottled",alertstate="firing"})'}
      - eval_time: 65m
        expr: 'count by (site) (ALERTS{alertname="RobotgateSearchEngineThrottled",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateSearchEngineForbiddenJump fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_search_engine_forbidden_total{site="bad"}', values: '0+1x1500 1500+20x60'}
      - {series: 'robotgate_search_engine_forbidden_total{site="good"}', values: '0+20x1560'}
      - {series: 'robotgate_requests_total{site="impostors",class="search",applied="true",outcome="disallow"}', values: '0+1x1500 1500+20x60'}
    promql_expr_test:
      - {eval_time: 25h, expr: 'count by (site) (ALERTS{alertname="RobotgateSearchEngineForbiddenJump",alertstate="firing"})'}
      - eval_time: 26h
        expr: 'count by (site) (ALERTS{alertname="RobotgateSearchEngineForbiddenJump",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateRobotsShed fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_requests_total{site="bad",applied="true",outcome="busy"}', values: '0+5x40'}
      - {series: 'robotgate_requests_total{site="brief",applied="true",outcome="busy"}', values: '0+500x10 5000x30'}
      - {series: 'robotgate_requests_total{site="observed",applied="false",outcome="busy"}', values: '0+5x40'}
    promql_expr_test:
      - {eval_time: 25m, expr: 'count by (site) (ALERTS{alertname="RobotgateRobotsShed",alertstate="firing"})'}
      - eval_time: 35m
        expr: 'count by (site) (ALERTS{alertname="RobotgateRobotsShed",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateCrowdGuardOn fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_crowd_guard{site="bad"}', values: '1x3 0 1x20'}
      - {series: 'robotgate_crowd_guard{site="brief"}', values: '1 1 0x20'}
    promql_expr_test:
      - {eval_time: 4m, expr: 'count by (site) (ALERTS{alertname="RobotgateCrowdGuardOn",alertstate="firing"})'}
      - eval_time: 7m
        expr: 'count by (site) (ALERTS{alertname="RobotgateCrowdGuardOn",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateCrowdShutsOutRegulars fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_crowd_requests_total{site="bad",rank="regular",result="turned-away"}', values: '0+10x30'}
      - {series: 'robotgate_crowd_requests_total{site="bad",rank="regular",result="passed"}', values: '0+50x30'}
      - {series: 'robotgate_crowd_requests_total{site="good",rank="regular",result="turned-away"}', values: '0+1x30'}
      - {series: 'robotgate_crowd_requests_total{site="good",rank="regular",result="passed"}', values: '0+50x30'}
      - {series: 'robotgate_crowd_requests_total{site="good",rank="stranger",result="turned-away"}', values: '0+900x30'}
    promql_expr_test:
      - {eval_time: 8m, expr: 'count by (site) (ALERTS{alertname="RobotgateCrowdShutsOutRegulars",alertstate="firing"})'}
      - eval_time: 15m
        expr: 'count by (site) (ALERTS{alertname="RobotgateCrowdShutsOutRegulars",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateBrowserCheckPassesStopped fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_browser_checks_total{site="bad",result="given"}', values: '0+5x170'}
      - {series: 'robotgate_browser_checks_total{site="bad",result="passed"}', values: '0+2x120 240x50'}
      - {series: 'robotgate_browser_checks_total{site="good",result="given"}', values: '0+5x170'}
      - {series: 'robotgate_browser_checks_total{site="good",result="passed"}', values: '0+2x170'}
      - {series: 'robotgate_browser_checks_total{site="only-scrapers",result="given"}', values: '0+5x170'}
      - {series: 'robotgate_browser_checks_total{site="only-scrapers",result="passed"}', values: '0x170'}
    promql_expr_test:
      - {eval_time: 145m, expr: 'count by (site) (ALERTS{alertname="RobotgateBrowserCheckPassesStopped",alertstate="firing"})'}
      - eval_time: 160m
        expr: 'count by (site) (ALERTS{alertname="RobotgateBrowserCheckPassesStopped",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateOriginErrors fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_upstream_errors_total{site="bad"}', values: '0+10x9'}
      - {series: 'robotgate_upstream_responses_total{site="bad"}', values: '0x9'}
      - {series: 'robotgate_upstream_errors_total{site="good"}', values: '0+1x9'}
      - {series: 'robotgate_upstream_responses_total{site="good"}', values: '0+100x9'}
    promql_expr_test:
      - {eval_time: 3m, expr: 'count by (site) (ALERTS{alertname="RobotgateOriginErrors",alertstate="firing"})'}
      - eval_time: 8m
        expr: 'count by (site) (ALERTS{alertname="RobotgateOriginErrors",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateOriginSlow fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_upstream_response_seconds_count{site="bad"}', values: '0+100x90'}
      - {series: 'robotgate_upstream_response_seconds_bucket{site="bad",le="2.5"}', values: '0+99x60 5940+50x30'}
      - {series: 'robotgate_upstream_response_seconds_count{site="long-polls"}', values: '0+100x90'}
      - {series: 'robotgate_upstream_response_seconds_bucket{site="long-polls",le="2.5"}', values: '0+50x90'}
      - {series: 'robotgate_upstream_response_seconds_count{site="quiet"}', values: '0+1x90'}
      - {series: 'robotgate_upstream_response_seconds_bucket{site="quiet",le="2.5"}', values: '0+1x60 60x30'}
    promql_expr_test:
      - {eval_time: 68m, expr: 'count by (site) (ALERTS{alertname="RobotgateOriginSlow",alertstate="firing"})'}
      - eval_time: 80m
        expr: 'count by (site) (ALERTS{alertname="RobotgateOriginSlow",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateQuestionsUnreadable fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_rejected_total{instance="bad",reason="unreadable-question"}', values: '0+10x20'}
      - {series: 'robotgate_rejected_total{instance="good",reason="unreadable-question"}', values: '0 1x20'}
      - {series: 'robotgate_rejected_total{instance="good",reason="no-site"}', values: '0+10x20'}
    promql_expr_test:
      - {eval_time: 3m, expr: 'count by (instance) (ALERTS{alertname="RobotgateQuestionsUnreadable",alertstate="firing"})'}
      - eval_time: 9m
        expr: 'count by (instance) (ALERTS{alertname="RobotgateQuestionsUnreadable",alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: RobotgateCertificateExpiring fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_certificate_expiry_timestamp_seconds{site="bad"}', values: '800000x20'}
      - {series: 'robotgate_certificate_expiry_timestamp_seconds{site="good"}', values: '900000x20'}
      - {series: 'robotgate_certificate_start_timestamp_seconds{site="bad"}', values: '-7000000x20'}
      - {series: 'robotgate_certificate_expiry_timestamp_seconds{site="short-lived"}', values: '300000x20'}
      - {series: 'robotgate_certificate_start_timestamp_seconds{site="short-lived"}', values: '-270000x20'}
    promql_expr_test:
      - {eval_time: 14m, expr: 'count by (site) (ALERTS{alertname="RobotgateCertificateExpiring",alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count by (site) (ALERTS{alertname="RobotgateCertificateExpiring",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateStoreDown fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_store_up{instance="bad"}', values: '0x800'}
      - {series: 'robotgate_store_up{instance="good"}', values: '1x800'}
    promql_expr_test:
      - {eval_time: 1m, expr: 'count by (instance) (ALERTS{alertname="RobotgateStoreDown",alertstate="firing"})'}
      - eval_time: 3m
        expr: 'count by (instance) (ALERTS{alertname="RobotgateStoreDown",alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: RobotgateAddressListFailing fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_address_list_ok{list="bad"}', values: '0x800'}
      - {series: 'robotgate_address_list_ok{list="good"}', values: '1x800'}
    promql_expr_test:
      - {eval_time: 11h, expr: 'count by (list) (ALERTS{alertname="RobotgateAddressListFailing",alertstate="firing"})'}
      - eval_time: 13h
        expr: 'count by (list) (ALERTS{alertname="RobotgateAddressListFailing",alertstate="firing"})'
        exp_samples: [{labels: '{list="bad"}', value: 1}]

  - name: RobotgateAdditionWarning fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_site_warning{site="bad",kind="robots-add"}', values: '1x20'}
      - {series: 'robotgate_site_warning{site="good",kind="robots-add"}', values: '0x20'}
    promql_expr_test:
      - {eval_time: 14m, expr: 'count by (site) (ALERTS{alertname="RobotgateAdditionWarning",alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count by (site) (ALERTS{alertname="RobotgateAdditionWarning",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateRobotsTxtLost fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_site_warning{site="bad",kind="robots-lost"}', values: '1x40'}
      - {series: 'robotgate_site_warning{site="good",kind="robots-lost"}', values: '0x40'}
    promql_expr_test:
      - {eval_time: 14m, expr: 'count by (site) (ALERTS{alertname="RobotgateRobotsTxtLost",alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count by (site) (ALERTS{alertname="RobotgateRobotsTxtLost",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateHistoryNotSaved fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_history_ok{instance="bad"}', values: '0x40'}
      - {series: 'robotgate_history_ok{instance="good"}', values: '1x40'}
    promql_expr_test:
      - {eval_time: 29m, expr: 'count by (instance) (ALERTS{alertname="RobotgateHistoryNotSaved",alertstate="firing"})'}
      - eval_time: 31m
        expr: 'count by (instance) (ALERTS{alertname="RobotgateHistoryNotSaved",alertstate="firing"})'
        exp_samples: [{labels: '{instance="bad"}', value: 1}]

  - name: RobotgateAcmeFailing fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_acme_ok{site="bad"}', values: '0x20'}
      - {series: 'robotgate_acme_ok{site="good"}', values: '1x20'}
    promql_expr_test:
      - {eval_time: 14m, expr: 'count by (site) (ALERTS{alertname="RobotgateAcmeFailing",alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count by (site) (ALERTS{alertname="RobotgateAcmeFailing",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateOriginFailing fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_origin_failing{site="bad"}', values: '1x10'}
      - {series: 'robotgate_origin_failing{site="brief"}', values: '1x2 0x8'}
    promql_expr_test:
      - {eval_time: 4m, expr: 'count by (site) (ALERTS{alertname="RobotgateOriginFailing",alertstate="firing"})'}
      - eval_time: 6m
        expr: 'count by (site) (ALERTS{alertname="RobotgateOriginFailing",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateBrowsersGetServerErrors fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_browser_server_errors_total{site="bad"}', values: '0+20x15'}
      - {series: 'robotgate_upstream_responses_total{site="bad"}', values: '0+100x15'}
      - {series: 'robotgate_browser_server_errors_total{site="robots"}', values: '0x15'}
      - {series: 'robotgate_upstream_responses_total{site="robots",status="5xx"}', values: '0+100x15'}
    promql_expr_test:
      - {eval_time: 9m, expr: 'count by (site) (ALERTS{alertname="RobotgateBrowsersGetServerErrors",alertstate="firing"})'}
      - eval_time: 13m
        expr: 'count by (site) (ALERTS{alertname="RobotgateBrowsersGetServerErrors",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateSearchEngineForbiddenJump fires for the very first refusals
    interval: 1m
    input_series:
      - {series: 'robotgate_search_engine_forbidden_total{site="bad"}', values: '0x9 200x20'}
    promql_expr_test:
      - {eval_time: 9m, expr: 'count by (site) (ALERTS{alertname="RobotgateSearchEngineForbiddenJump",alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count by (site) (ALERTS{alertname="RobotgateSearchEngineForbiddenJump",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]

  - name: RobotgateNginxUsesAuthRequest fires for "bad" only, and not too soon
    interval: 1m
    input_series:
      - {series: 'robotgate_site_warning{site="bad",kind="nginx-auth-request"}', values: '1x20'}
      - {series: 'robotgate_site_warning{site="good",kind="nginx-auth-request"}', values: '0x20'}
    promql_expr_test:
      - {eval_time: 14m, expr: 'count by (site) (ALERTS{alertname="RobotgateNginxUsesAuthRequest",alertstate="firing"})'}
      - eval_time: 16m
        expr: 'count by (site) (ALERTS{alertname="RobotgateNginxUsesAuthRequest",alertstate="firing"})'
        exp_samples: [{labels: '{site="bad"}', value: 1}]
