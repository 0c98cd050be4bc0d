ARG GLOBAL=global
FROM busybox
ARG GLOBAL
ARG GIVEN=default
ARG UNSET
ARG TARGETOS
ENV PLAIN=one QUOTED="two  'words' $GLOBAL" ESCAPED=\$GLOBAL\ too
ENV PLAIN=changed EARLIER=$PLAIN
ENV OLD style with spaces
ENV DEFAULT=${UNSET:-fallback} ALTERNATIVE=${GIVEN:+set} PATH="/opt/bin:$PATH"
WORKDIR /$GIVEN
WORKDIR ${DEFAULT}/../relative
RUN env | grep -E '^(GLOBAL|GIVEN|UNSET|TARGETOS|PLAIN|QUOTED|ESCAPED|EARLIER|OLD|DEFAULT|ALTERNATIVE|PATH|PWD|HOME)=' | sort >env
RUN echo 'export PROFILE=read' >/etc/profile
RUN echo "$0 ${PROFILE-no login shell}" >shell
RUN ["touch", "$PLAIN", "a b"]
SHELL ["/bin/env", "SHELLED=yes", "/bin/ash", "-c"]
RUN echo "$0 $SHELLED" >other-shell
RUN rm -r /$GIVEN/relative/'a b'
