FROM busybox
ARG URL
ADD plain.tar /plain
ADD packed.tgz /gzip/
ADD packed.bz2 /bzip2/
ADD packed.xz /xz/
ADD packed.zst /zstd/
ADD no-suffix text.gz tree /mixed/
COPY packed.tgz /copied/
ADD $URL/packed.tgz /fetched/
ADD --chown=web --chmod=644 $URL/tree/bin/run /renamed
