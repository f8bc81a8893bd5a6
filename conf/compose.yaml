# robotgate with HTTPS, in front of an application. Build the image first, with `make image`.
# Replace the application, the host and the email address.
services:
  robotgate:
    image: localhost/robotgate
    restart: unless-stopped
    environment:
      ROBOTGATE_UPSTREAM: http://app:80
      ROBOTGATE_HOST: example.org,www.example.org
      ROBOTGATE_ACME: ops@example.org
      ROBOTGATE_LISTEN: 0.0.0.0:80
      ROBOTGATE_ROBOTS_ADD: ai-training
      # Remove this once the status page shows no refusal that you would mind.
      ROBOTGATE_OBSERVE: "true"
      ROBOTGATE_ADMIN: 0.0.0.0:9464
    ports:
      - "80:80"
      - "443:443"
      - "127.0.0.1:9464:9464"
    volumes:
      - robotgate:/var/lib/robotgate
    # Lets an unprivileged user listen on ports 80 and 443, in this container only.
    sysctls:
      net.ipv4.ip_unprivileged_port_start: 0
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s

  app:
    image: docker.io/library/nginx

volumes:
  robotgate:
