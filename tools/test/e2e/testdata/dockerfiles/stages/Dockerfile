ARG BASE=busybox
FROM $BASE:1.36 AS tools
WORKDIR /out
RUN mkdir -p bin share/empty && echo tool >bin/tool && chmod 4755 bin/tool && ln bin/tool bin/twin \
    && ln -s ../bin/tool share/link && chown -R 33:34 share && mkfifo share/pipe
ENV MADE_BY=tools

FROM busybox AS never
RUN exit 1

FROM tools AS plain
RUN echo "$MADE_BY in $PWD" >inherited

FROM plain AS chosen
RUN rm bin/twin && mv share moved

FROM busybox AS release
COPY --from=tools /out /from-name
COPY --from=0 /out/bin/tool /from-number
COPY --from=chosen --chown=web /out/ /from-child/
COPY --from=registry.test/team/other:2 /usr/bin/cat+ /etc/passwd /from-image/
COPY --from=tools /out/bin/tw* /only-match

FROM release AS debug
RUN exit 1
