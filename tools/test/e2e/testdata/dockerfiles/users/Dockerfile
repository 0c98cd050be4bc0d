FROM busybox
RUN ! grep :1000: /etc/passwd && echo first:x:1000:1000::/first:/bin/sh >>/etc/passwd && mkdir -m 777 /out
USER first
RUN echo $(id -u) $(id -G) $HOME >/out/first
USER web
RUN echo $(id -u) $(id -G) $HOME >/out/name
WORKDIR /made/for/web
USER web:staff
RUN echo $(id -u) $(id -G) >/out/group
USER 33
RUN echo $(id -u) $(id -G) $HOME >/out/known-number
USER 4321
RUN echo $(id -u) $(id -G) >/out/number
USER 4321:8765
RUN echo $(id -u) $(id -G) >/out/numbers
USER root
WORKDIR /removed
RUN cd / && rmdir /removed
RUN touch again
