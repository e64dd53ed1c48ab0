#!/bin/sh
# Replaces every container of `orders-app` without failing a request. `docker compose up` alone may
# replace them all at once. With the older tool, set COMPOSE=docker-compose.
set -eu
cd "$(dirname "$0")"
compose=${COMPOSE:-docker compose}
waypost="$compose exec -T waypost waypost"

# Names have no spaces, so these lists can be split at them.
old=$($compose ps -q orders-app | xargs docker inspect --format '{{slice .Name 1}}')
replicas=$(echo "$old" | wc -l)
fit=$($waypost resolve orders | wc -l)

$compose up --detach --no-deps --no-recreate --scale "orders-app=$((replicas * 2))" orders-app
$waypost wait orders --count $((fit + replicas))
# 3 means that some of them have stopped by themselves.
$waypost drain --wait --reason rollout $old || [ $? = 3 ]
docker stop $old
docker rm $old
