-- A sandbox's timeline. PRAGMA user_version has the version of this schema.
-- Times are in UTC, as 2026-01-02T15:04:05.000Z. Lists are JSON arrays.

CREATE TABLE timeline (
  sandbox_id   TEXT NOT NULL,
  current_step INTEGER NOT NULL, -- the step that the sandbox's state follows, or 0
  exported_at  TEXT NOT NULL
);

CREATE TABLE steps (
  step            INTEGER PRIMARY KEY,
  parent          INTEGER NOT NULL, -- 0 is the state before the first step, and has no row
  kind            TEXT NOT NULL,
  status          TEXT NOT NULL,
  started_at      TEXT NOT NULL,
  ended_at        TEXT,
  input           TEXT NOT NULL,
  language        TEXT,
  context         TEXT,
  user            TEXT,
  cwd             TEXT,
  variables       TEXT NOT NULL, -- a list of names
  pid             INTEGER,
  started_in      INTEGER, -- the step that started the command which an input or an exit belongs to
  stdout          TEXT NOT NULL,
  stderr          TEXT NOT NULL,
  results         TEXT NOT NULL, -- a list of a cell's results, as text
  error           TEXT,
  exit_code       INTEGER,
  file_count      INTEGER NOT NULL, -- also counts the files that have no row
  files_error     TEXT,
  overlaps        TEXT NOT NULL, -- a list of steps
  running         TEXT NOT NULL, -- a list of the other calls that ran when this one ended
  truncated       TEXT NOT NULL, -- a list of what was cut at a bound
  checkpoint      INTEGER NOT NULL, -- 1 if it could be rewound to at the time of the export
  checkpoint_note TEXT,
  on_branch       INTEGER NOT NULL -- 0 if a rewind has left it behind
);

CREATE TABLE files (
  step      INTEGER NOT NULL REFERENCES steps,
  path      TEXT NOT NULL,
  change    TEXT NOT NULL,
  type      TEXT NOT NULL,
  from_path TEXT, -- before a rename
  size      INTEGER NOT NULL,
  mode      TEXT NOT NULL, -- octal
  omitted   TEXT -- why the diff lacks its contents
);
CREATE INDEX files_by_step ON files (step);

-- A step whose diff is empty has no row.
CREATE TABLE diffs (
  step  INTEGER PRIMARY KEY REFERENCES steps,
  patch TEXT NOT NULL -- a unified diff; a BLOB if it is not UTF-8
);

CREATE TABLE connections (
  step     INTEGER NOT NULL REFERENCES steps,
  protocol TEXT NOT NULL,
  name     TEXT,
  address  TEXT,
  port     INTEGER,
  allowed  INTEGER NOT NULL,
  rule     TEXT NOT NULL,
  problem  TEXT,
  count    INTEGER NOT NULL,
  first_at TEXT NOT NULL,
  last_at  TEXT NOT NULL
);
CREATE INDEX connections_by_step ON connections (step);
