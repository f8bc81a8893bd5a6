# robotgate as Traefik's judge: a file for the file provider.
#
# 1. Give robotgate a forward-auth listener on 127.0.0.1:8081. If you set trusted_proxies, list 127.0.0.1.
# 2. forwardAuth fails when its address does, so it asks Traefik itself, which falls back on its own
#    ping. Add these to the static configuration:
#
#      --entryPoints.robotgate.address=127.0.0.1:8082
#      --entryPoints.robotgate.forwardedHeaders.trustedIPs=127.0.0.1
#      --ping=true --ping.manualRouting=true
#
# 3. Make `robotgate@file` the FIRST middleware of each router, or a middleware of the site's entry
#    point. After stripPrefix, addPrefix or replacePath, robotgate would judge the wrong path.
# 4. If the router's rule has no Host, add "*" to the site's `hosts`. Otherwise a robot passes by
#    sending another name.
# 5. Set mode = "enforce" in the site's file, when you have watched it for long enough.
#
# Traefik learns that robotgate has stopped from the health check, so requests fail for up to its
# interval. The socket unit covers a restart.

http:
  middlewares:
    # Only trustForwardHeader gives the client's address behind a CDN, but it also lets the client
    # choose the host and the path that are judged. So the address gets a question of its own.
    robotgate:
      chain:
        middlewares: [robotgate-address, robotgate-decision]
    robotgate-address:
      forwardAuth:
        address: http://127.0.0.1:8082/traefik/address
        trustForwardHeader: true
        authRequestHeaders: [X-Forwarded-For]
        authResponseHeaders: [Robotgate-Forwarded-For]
    robotgate-decision:
      forwardAuth:
        address: http://127.0.0.1:8082/traefik
        trustForwardHeader: false
        # Replaces every such header of the client's with robotgate's findings.
        authResponseHeadersRegex: (?i)^robotgate

  routers:
    robotgate:
      entryPoints: [robotgate]
      rule: PathPrefix(`/`)
      # A router that names no entry point listens on this one too, and must not get the questions.
      priority: 2000000000
      service: robotgate-or-pass

  services:
    robotgate-or-pass:
      failover:
        service: robotgate
        fallback: ping@internal
    robotgate:
      loadBalancer:
        servers:
          # Traefik fills this in. In a container, give it ROBOTGATE_URL.
          - url: '{{ env "ROBOTGATE_URL" | default "http://127.0.0.1:8081" }}'
        healthCheck:
          path: /healthz
          interval: 500ms
          timeout: 400ms
