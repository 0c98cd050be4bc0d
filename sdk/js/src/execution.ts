// What a cell gives, in the shapes of E2B's SDK, which does not export its own classes.

const FORMATS = ["html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "json", "javascript", "data"] as const;

/** A cell's last value, or something that it has displayed. */
export class Result {
  declare readonly text?: string;
  declare readonly html?: string;
  declare readonly markdown?: string;
  declare readonly svg?: string;
  /** In base64, as are jpeg and pdf. */
  declare readonly png?: string;
  declare readonly jpeg?: string;
  declare readonly pdf?: string;
  declare readonly latex?: string;
  declare readonly json?: unknown;
  declare readonly javascript?: string;
  declare readonly data?: Record<string, unknown>;
  declare readonly chart?: unknown;
  /** The formats that have no field. */
  readonly extra: Record<string, unknown> = {};

  constructor(
    readonly raw: Record<string, unknown>,
    readonly isMainResult: boolean,
  ) {
    const known: readonly string[] = ["text", "chart", ...FORMATS];
    const entries = Object.entries(raw);
    Object.assign(this, Object.fromEntries(entries.filter(([key]) => known.includes(key))));
    this.extra = Object.fromEntries(entries.filter(([key]) => !known.includes(key) && key !== "extra"));
  }

  formats(): string[] {
    return [...FORMATS.filter((format) => this[format]), ...Object.keys(this.extra)];
  }

  toJSON(): Record<string, unknown> {
    return this.raw;
  }
}

export interface ExecutionError {
  name: string;
  value: string;
  traceback: string;
}

export interface OutputMessage {
  line: string;
  /** In Unix nanoseconds. */
  timestamp: number;
  error: boolean;
}

/** Each is called as the cell runs. */
export interface OutputCallbacks {
  onStdout?: (output: OutputMessage) => unknown;
  onStderr?: (output: OutputMessage) => unknown;
  onResult?: (result: Result) => unknown;
  onError?: (error: ExecutionError) => unknown;
}

/** A cell's whole output. An exception in the cell is its error, and rejects nothing. */
export class Execution {
  results: Result[] = [];
  logs: { stdout: string[]; stderr: string[] } = { stdout: [], stderr: [] };
  error?: ExecutionError;
  executionCount?: number;

  /** The cell's last value, as text. */
  get text(): string | undefined {
    return this.results.find((result) => result.isMainResult)?.text;
  }

  toJSON() {
    return { results: this.results, logs: this.logs, error: this.error };
  }
}

/** A line of the response to /execute. */
export type Output =
  | { type: "stdout" | "stderr"; text: string; timestamp: number }
  | ({ type: "result"; is_main_result: boolean } & Record<string, unknown>)
  | ({ type: "error" } & ExecutionError)
  | { type: "number_of_executions"; execution_count: number };

/** Adds a line to an execution, and returns what its callback does. It passes over other types. */
export function record(execution: Execution, output: Output, callbacks: OutputCallbacks): unknown {
  switch (output.type) {
    case "stdout":
    case "stderr": {
      execution.logs[output.type].push(output.text);
      const error = output.type === "stderr";
      return (error ? callbacks.onStderr : callbacks.onStdout)?.({ line: output.text, timestamp: output.timestamp, error });
    }
    case "result": {
      const { type: _, is_main_result, ...raw } = output;
      const result = new Result(raw, is_main_result);
      execution.results.push(result);
      return callbacks.onResult?.(result);
    }
    case "error":
      execution.error = { name: output.name, value: output.value, traceback: output.traceback };
      return callbacks.onError?.(execution.error);
    case "number_of_executions":
      execution.executionCount = output.execution_count;
  }
}
