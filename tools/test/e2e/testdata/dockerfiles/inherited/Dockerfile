FROM configured AS base
ONBUILD COPY page.txt triggered.txt

FROM base
COPY $FROM_IMAGE .
RUN who="$(id -u) $PWD $TRIGGERED"; echo "$who" >/srv/site/made/who
