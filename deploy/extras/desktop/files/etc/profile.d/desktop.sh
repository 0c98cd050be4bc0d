# There is no GPU and no screen reader. Looking for either slows the start of every window.
export GDK_GL="${GDK_GL-disable}" NO_AT_BRIDGE="${NO_AT_BRIDGE-1}"
