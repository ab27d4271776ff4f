# Mosquitto behind mqttwarden. Only the proxy's port is published, and only on loopback.
name: mqttwarden
services:
  mqttwarden:
    build:
      context: ../..
      dockerfile: .packaging/docker/Dockerfile
    command: [proxy, --listen, "0.0.0.0:1883", --upstream, "mosquitto:1883", --mode, monitor, --format, text]
    ports: ["127.0.0.1:1884:1883"]
    depends_on: [mosquitto]
    volumes: ["data:/var/lib/mqttwarden"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
  mosquitto:
    image: eclipse-mosquitto:2
    volumes: ["./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro"]
    restart: unless-stopped
volumes:
  data:
