# docs/docker.md walks through this. Build the image first: docker build -t waypost ../..

services:
  waypost:
    image: ${WAYPOST_IMAGE:-waypost}
    # Every container on this network may call every service, and change the registry.
    command: serve --docker --router 0.0.0.0:80 --expose all --http 0.0.0.0:8500 --allow-anonymous
    restart: unless-stopped
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock:ro
      - catalog:/var/lib/waypost
    ports:
      - 127.0.0.1:${ROUTER_PORT:-8580}:80
      - 127.0.0.1:${API_PORT:-8500}:8500
    networks:
      default:
        # Docker's DNS gives the router's address for each of these names.
        aliases: [orders]

  # If this were called `orders`, Docker's DNS would give its addresses too.
  orders-app:
    image: ${WAYPOST_IMAGE:-waypost}
    # A stand-in for your service. It knows nothing of discovery.
    command: demo-instance
    init: true
    environment:
      LISTEN: 0.0.0.0
      PORT: 3000
    expose: [3000]
    labels:
      waypost.name: orders
    deploy:
      replicas: 3

  caller:
    image: ${WAYPOST_IMAGE:-waypost}
    entrypoint: [sh, -c, "while sleep 1; do curl -sS http://orders/; done"]
    init: true
    labels:
      waypost.enable: "false"

volumes:
  catalog:
