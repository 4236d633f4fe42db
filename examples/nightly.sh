#!/usr/bin/env bash
# nightly.sh SOURCE FOLDER [FLAGS]: convert SOURCE to FOLDER/<today>, and then point FOLDER/latest at it.
#
# In a crontab, whose PATH must reach shardwright:
#   PATH=/opt/shardwright/bin:/usr/bin:/bin
#   30 2 * * * /opt/nightly.sh /data/photos /data/shards --resize letterbox --size 512 >>/var/log/shards.log 2>&1
set -euo pipefail
source=$1 folder=$2 today=${TODAY:-$(date +%F)}
shift 2

# The newest finished dataset before today's. On the first night there is none, and the run is a full one.
old=$folder/none
for manifest in "$folder"/[0-9]*/manifest.json; do
  dataset=${manifest%/*}
  [[ -f $manifest && ${dataset##*/} < $today ]] && old=$dataset
done

shardwright convert "$source" "$folder/$today" --reuse "$old" --overwrite "$@"
shardwright verify "$folder/$today"
ln -sfn "$today" "$folder/latest"
