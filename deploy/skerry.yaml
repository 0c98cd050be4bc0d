# Skerry's settings on this host, for `skerry serve`, `gateway`, `scheduler` and `node`.
# None is needed. Each key is a flag's name; the environment goes over this file, and
# flags over both. docs/configuration.md lists them all.
#
# To use a line, remove its #. Then run `skerry config check`, and restart.

version: 1

# All state. Each role keeps its own in a folder of this.
#dir: /var/lib/skerry

# The region that a first start makes, and where it is.
#region: fra
#position: 50.04,8.56

# Where other hosts' members reach this one: the first of six ports.
#internal: 10.0.0.1:7400

# Warm sandboxes of each stock template, on each node.
#pool: 4

# The log, and where Prometheus reads. Roles that run as processes of their own each need
# a metrics-listen, in their sections.
#log-format: json
#log-level: info
#metrics-listen: 127.0.0.1:9400

gateway:
  # Where clients come. The default is loopback only.
  #listen: 0.0.0.0:443
  #domain: example.com

  # A certificate for *.example.com, which is reloaded when it changes.
  #tls-cert: /etc/skerry/tls/chain.pem
  #tls-key: /etc/skerry/tls/key.pem
  # In place of those two, acme-email and acme-dns-server get one; see docs/configuration.md.

  # Load balancers, whose forwarding headers are believed.
  #trusted-proxy: [10.0.0.0/24, 10.0.1.7]

scheduler:
  # How long a quiet node's sandboxes are kept.
  #node-grace: 2m

  # Delete a sandbox that stays paused this long. The default is never.
  #paused-retention: 720h

  # How long a timeline is kept after its sandbox has ended.
  #timeline-retention: 24h

node:
  # auto takes microVMs where they work, and otherwise gVisor.
  #runtime: auto

  # The region's snapshots. A region of several hosts needs a store that they share.
  # S3 credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  #store: s3://skerry/fra?region=eu-central-1

  # The least memory that a sandbox counts for, and disk for copies of snapshots.
  #reserve-mb: 32
  #cache-mb: 10240

  # Resolvers for sandboxes' lookups, and private ranges that they may reach.
  #dns: [10.0.0.2:53]
  #egress-allow: [10.20.0.0/16]

  # Mirrors that images are pulled from first: Docker Hub's, and another registry's.
  #registry-mirror: [https://mirror.example.com, registry.example.com=http://10.0.0.5:5000]

  # A proxy through which sandboxes go out.
  #upstream-proxy: http://proxy.example.com:3128
  #upstream-proxy-resolves: false
