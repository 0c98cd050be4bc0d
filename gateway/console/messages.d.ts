// The parts of proto/api that the page reads.
declare namespace API {
  interface Overview {
    scope: "operator" | "admin" | "user";
    tenant?: string;
    now: string;
    regions: Region[];
  }
  interface Region {
    name: string;
    latitude: number;
    longitude: number;
    healthy: boolean;
    problem?: string;
    barred?: boolean;
    answered: boolean;
    roundTripMs: number;
    running: number;
    unreachable: number;
    paused: number;
    durable: number;
    standbys?: Record<string, number>;
    memoryMB: number;
    usedMemoryMB: number;
    incidents?: Incident[];
    unprotected?: number;
    unprotectedWhy?: Record<string, string>;
    problems?: string[];
    leader?: string;
    nodes?: Node[];
  }
  interface Incident {
    kind: string;
    time: string;
    sandboxID: string;
    tenant: string;
    cause: string;
    stateAt?: string;
  }
  interface Node {
    name: string;
    runtime: string;
    problem?: string;
    status: "reachable" | "unreachable" | "unknown";
    sandboxes: number;
    warm: number;
    memoryMB: number;
    usedMemoryMB: number;
  }
  interface Trends {
    stepSeconds: number;
    regions: Record<string, TrendPoint[]>;
  }
  interface TrendPoint {
    unix: number;
    answered: boolean;
    running: number;
    usedMemoryMB: number;
    roundTripMs: number;
    creates: number;
    createP50Ms: number;
    createP95Ms: number;
  }

  interface SandboxPage {
    sandboxes: Sandbox[];
    nextToken?: string;
    missingRegions?: string[];
  }
  interface Sandbox {
    sandboxID: string;
    tenant: string;
    templateID: string;
    /** The region. */
    clientID: string;
    node?: string;
    runtime: string;
    state: "running" | "paused";
    condition?: "unreachable" | "suspended" | "in-transit";
    hasPause?: boolean;
    startedAt: string;
    endAt: string;
    expiresAt: string | null;
    cpuCount: number;
    memoryMB: number;
    diskSizeMB: number;
    lifecycle: { onTimeout: "kill" | "pause" };
    metadata?: Record<string, string>;
    durability?: Durability;
    ancestors?: string[];
  }
  interface Durability {
    intervalSeconds: number;
    standby?: string;
    note?: string;
    checkpoint?: { takenAt: string };
  }
  interface Metric {
    timestampUnix: number;
    cpuUsedPct: number;
    memUsed: number;
    memTotal: number;
    diskUsed: number;
    diskTotal: number;
  }
  interface EgressLog {
    contacts: Contact[];
    dropped: number;
  }
  interface Contact {
    protocol: string;
    name?: string;
    address?: string;
    port?: number;
    allowed: boolean;
    rule: string;
    problem?: string;
    count: number;
    last: string;
  }
  interface Event {
    type: string;
    time: string;
    from: string;
    region: string;
    checkpoint?: { takenAt: string };
    detail?: string;
  }
  interface Logs {
    logs: { timestamp: string; level: string; message: string }[];
  }

  interface Step {
    step: number;
    parent: number;
    kind: string;
    status: "ok" | "failed" | "running" | "interrupted";
    startedAt: string;
    endedAt?: string;
    input: string;
    language?: string;
    user?: string;
    cwd?: string;
    variables?: string[];
    startedIn?: number;
    stdout: string;
    stderr: string;
    results?: string[];
    error?: string;
    exitCode?: number;
    files: StepFile[];
    fileCount: number;
    filesError?: string;
    connections: Contact[];
    overlaps?: number[];
    running?: string[];
    truncated?: string[];
    checkpoint: boolean;
    checkpointNote?: string;
    onBranch: boolean;
  }
  interface StepFile {
    path: string;
    change: string;
    type: string;
    from?: string;
    size: number;
    omitted?: string;
  }
  interface ForkedSandbox {
    sandboxID: string;
  }

  interface Drill {
    id: string;
    name: string;
    region: string;
    fault: string;
    began: string;
    passed: boolean;
    problem?: string;
    timeToRecoverSeconds: number;
    workLostSeconds: number;
    requests: number;
    failedRequests: number;
    creates: number;
    failedCreates: number;
    faultAt: number;
    healAt: number;
    checks?: { what: string; passed: boolean }[];
    timeline?: { seconds: number; what: string }[];
    canaries?: DrillCanary[];
    load?: DrillSpan[];
  }
  interface DrillCanary {
    name: string;
    sandboxID: string;
    region: string;
    outageSeconds: number;
    workLostSeconds: number;
    requests: number;
    failedRequests: number;
  }
  interface DrillSpan {
    seconds: number;
    durable: number;
    ordinary: number;
    creates: number;
    failed: number;
  }
}
