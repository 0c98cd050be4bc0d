FROM busybox
WORKDIR /app
COPY a.txt renamed
COPY a.txt new/dir/
COPY ["with space", "b.txt", "./"]
COPY *.txt /matches/
COPY src /contents
COPY src/ /usr/
COPY a.txt /lib
COPY link /followed
COPY --chown=web src /by-name
COPY --chown=7 a.txt /by/number/
COPY --chown=web:staff --chmod=640 a.txt /by-both
COPY --chmod=750 src /by-mode
USER web
COPY a.txt /still-roots
COPY . /everything
