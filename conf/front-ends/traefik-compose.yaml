# robotgate as the judge of a Traefik that reads Docker's labels. It is a pattern: copy the marked parts
# into your own Compose file.
#
# 1. Put traefik.yml and your robots.txt beside it. Only Traefik's file provider can let requests pass while
#    robotgate is stopped, so the labels name the middleware of that file, and do not define it.
# 2. Make robotgate@file the FIRST of each router's middlewares.
# 3. Remove ROBOTGATE_OBSERVE, when you have watched the status page for long enough.

services:
  traefik:
    image: docker.io/library/traefik:3
    command:
      - --entryPoints.web.address=:80
      - --providers.docker.exposedByDefault=false
      # For robotgate.
      - --providers.file.filename=/etc/traefik/robotgate.yml
      - --entryPoints.robotgate.address=127.0.0.1:8082
      - --entryPoints.robotgate.forwardedHeaders.trustedIPs=127.0.0.1
      - --ping=true
      - --ping.manualRouting=true
    environment:
      # For robotgate.
      ROBOTGATE_URL: http://robotgate:8081
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock:ro
      # For robotgate.
      - ./traefik.yml:/etc/traefik/robotgate.yml:ro
    ports:
      - "80:80"
    networks: [default, robotgate]

  # For robotgate. Only Traefik shares its network, since it believes what it is told from there.
  robotgate:
    image: localhost/robotgate
    restart: unless-stopped
    environment:
      ROBOTGATE_FORWARD_AUTH: traefik
      ROBOTGATE_LISTEN: 0.0.0.0:8081
      ROBOTGATE_TRUSTED_PROXY: 172.31.255.0/29
      ROBOTGATE_ROBOTS: /etc/robotgate/robots.txt
      ROBOTGATE_OBSERVE: "true"
      ROBOTGATE_ADMIN: 0.0.0.0:9464
    volumes:
      - ./robots.txt:/etc/robotgate/robots.txt:ro
      - robotgate:/var/lib/robotgate
    ports:
      - "127.0.0.1:9464:9464"
    networks: [robotgate]
    read_only: true
    cap_drop: [ALL]

  app:
    image: docker.io/library/nginx
    labels:
      - traefik.enable=true
      - traefik.http.routers.example.entrypoints=web
      - traefik.http.routers.example.rule=Host(`example.org`)
      - traefik.http.services.example.loadbalancer.server.port=80
      # For robotgate.
      - traefik.http.routers.example.middlewares=robotgate@file

networks:
  robotgate:
    ipam:
      config:
        - subnet: 172.31.255.0/29

volumes:
  robotgate:
