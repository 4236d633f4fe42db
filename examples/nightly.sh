#!/usr/bin/env bash
# nightly.sh SOURCE FOLDER [FLAGS]: convert SOURCE to FOLDER/<today>, reusing the newest dataset in FOLDER.
# FOLDER may be in an object store. If it is local, FOLDER/latest then points at today's dataset.
#
# In a crontab, whose PATH must reach shardwright:
#   PATH=/opt/shardwright/bin:/usr/bin:/bin
#   30 2 * * * /opt/nightly.sh /data/photos /data/shards --resize letterbox --size 512 >>/var/log/shards.log 2>&1
set -euo pipefail
source=$1 folder=${2%/} today=${TODAY:-$(date +%F)}
shift 2

shardwright convert "$source" "$folder/$today" --reuse "$folder" --overwrite "$@"
shardwright verify "$folder/$today"
[[ $folder == *://* ]] || ln -sfn "$today" "$folder/latest"
