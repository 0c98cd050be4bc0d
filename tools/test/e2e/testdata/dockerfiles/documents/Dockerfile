FROM busybox
ARG NAME=world
WORKDIR /out
COPY <<EOF expanded
hello "$NAME" '${NAME}'
EOF
COPY --chmod=755 <<-'EOF' literal
	echo $NAME
	EOF
COPY <<one <<two both/
1
one
2
two
RUN <<EOF
x=1
echo $x $NAME >script
EOF
RUN <<EOF
#!/bin/awk -f
BEGIN { print "awk" >"interpreted" }
EOF
RUN cat <<'A' >first && cat <<B >second
$NAME
A
$NAME
B
RUN --network=none ip -o link | wc -l >devices
