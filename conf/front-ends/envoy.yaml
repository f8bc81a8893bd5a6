# robotgate as Envoy's judge. It is a pattern: copy the marked parts into your own configuration.
#
# 1. Give robotgate this listener. If you set trusted_proxies, list the address from which Envoy connects.
#
#      [[listen]]
#      address = "127.0.0.1:8081"
#      mode = "forward-auth"
#      front_end = "envoy"
#
# 2. If a virtual host has the domain "*", add "*" to the site's `hosts`. Otherwise a robot passes by
#    sending another name.
# 3. Set mode = "enforce" in the site's file, when you have watched it for long enough.

static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                upgrade_configs:
                  - upgrade_type: websocket

                # For robotgate. Without this, a client can choose its own address.
                use_remote_address: true

                # For robotgate. Envoy takes a 503 for a failure, so robotgate sends it as 429. This gives it back.
                local_reply_config:
                  mappers:
                    - filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher:
                            filter: envoy.filters.http.ext_authz
                            path: [{key: robotgate-status}]
                            value: {string_match: {exact: "503"}}
                      status_code: 503

                http_filters:
                  # For robotgate. These two come first, before any filter that changes the path.
                  - name: robotgate-own-headers
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: robotgate-class
                          - remove: robotgate-crawler
                          - remove: robotgate-verification
                          - remove: robotgate_class
                          - remove: robotgate_crawler
                          - remove: robotgate_verification
                  - name: robotgate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      failure_mode_allow: true
                      allowed_headers:
                        patterns: [{safe_regex: {regex: ".*"}}]
                      # These are about the client's own connection and body.
                      disallowed_headers:
                        patterns: [{safe_regex: {regex: "connection|expect|te|transfer-encoding|upgrade"}}]
                      http_service:
                        # Set no path_prefix. robotgate holds a request for 500 ms at most.
                        server_uri: {uri: "http://robotgate", cluster: robotgate, timeout: 1s}
                        authorization_response:
                          allowed_upstream_headers:
                            patterns: [{prefix: robotgate-}]
                          dynamic_metadata_from_headers:
                            patterns: [{exact: robotgate-status}]

                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: example
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: application}

  clusters:
    # For robotgate.
    - name: robotgate
      connect_timeout: 1s
      # With the default of 1,024, a flood would pass unjudged.
      circuit_breakers:
        thresholds: [{max_connections: 4096, max_pending_requests: 65536, max_requests: 65536}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          # Less than robotgate's limits.idle_timeout.
          common_http_protocol_options: {idle_timeout: 60s}
          explicit_http_config: {http_protocol_options: {}}
      load_assignment:
        cluster_name: robotgate
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}

    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
