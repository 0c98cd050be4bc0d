#!/bin/sh
set -eu

# The kernel's own launcher is a second JVM that only waits. By default a heap gets a quarter of the memory.
cat >/usr/local/share/jupyter/kernels/java/kernel.json <<'END'
{
  "argv": [
    "java", "--add-opens", "jdk.jshell/jdk.jshell=ALL-UNNAMED", "-XX:+UseSerialGC", "-XX:MaxRAMPercentage=75",
    "-jar", "{resource_dir}/jjava.jar", "{connection_file}"
  ],
  "display_name": "Java",
  "language": "java",
  "interrupt_mode": "message"
}
END
