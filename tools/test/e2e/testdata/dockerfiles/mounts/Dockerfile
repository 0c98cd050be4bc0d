FROM busybox AS maker
RUN mkdir /made && echo made >/made/file && chown 7:8 /made/file

FROM busybox
WORKDIR /out
RUN --mount=type=bind,source=src,target=/mnt cp /mnt/a bound && ! touch /mnt/new
RUN --mount=type=bind,source=src/a,target=/usr/lib/one cp /usr/lib/one bound-file
RUN --mount=type=bind,from=maker,source=/made,target=/mnt cp -p /mnt/file from-stage
RUN --mount=type=bind,source=src,target=/mnt,rw echo discarded >/mnt/a && cp /mnt/a written
RUN --mount=type=cache,target=/cache echo kept >/cache/file
RUN --mount=type=cache,target=/cache cp /cache/file cached
RUN --mount=type=tmpfs,target=/memory touch /memory/gone && stat -f -c %T /memory >kind
RUN --mount=type=secret,id=token wc -c </run/secrets/token >length && stat -c '%a %u' /run/secrets/token >mode
RUN --mount=type=secret,id=absent test ! -e /run/secrets/absent
