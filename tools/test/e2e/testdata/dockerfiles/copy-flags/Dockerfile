FROM busybox
COPY --link a/one.txt /linked/
COPY --parents a/one.txt a/b/*.md /parents/
COPY --parents a/./b/two.txt /pivot/
COPY --exclude=**/*.txt --exclude=**/c a /excluded
