#!/bin/sh
# Replaces every container of `orders-app` without failing a request. `docker compose up` alone may
# replace them all at once. With the older tool, set COMPOSE=docker-compose.
set -eu
cd "$(dirname "$0")"
compose=${COMPOSE:-docker compose}
waypost="$compose exec -T waypost waypost"

# Names have no spaces, so these lists can be split at them.
old=$($compose ps -q orders-app | xargs docker inspect --format '{{slice .Name 1}}')
both=$(($(echo "$old" | wc -l) * 2))

$compose up --detach --no-deps --no-recreate --scale "orders-app=$both" orders-app
$waypost wait orders --count "$both"
$waypost drain --wait --reason rollout $old
docker stop $old
docker rm $old
