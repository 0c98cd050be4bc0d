FROM scratch AS files
COPY note /etc/note

FROM busybox AS system
COPY --from=files / /

FROM scratch
COPY --from=system /bin /bin
COPY --from=system /etc/passwd /etc/note /kept/
RUN echo ran >/ran
