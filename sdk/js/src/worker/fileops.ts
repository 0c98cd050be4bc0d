// Serves the runtime's requests for files.

import { FileError, type FileTree, isDirectory, modeOf, sizeOf, type TreeNode } from "../isolate/filetree.js";

const entry = (name: string, node: TreeNode): FileEntry => ({
  name,
  isDir: isDirectory(node),
  size: sizeOf(node),
  modifiedMs: node.modifiedMs,
  mode: modeOf(node),
});

/** Gives the bytes of a read that succeeds. */
export function serveFile(files: FileTree, request: FileRequest, data: Uint8Array): FileResponse | Uint8Array {
  const { op, path, to = "", recursive = false, offset = 0 } = request;
  try {
    if (op === "read") return files.read(path).subarray(offset);
    if (op === "stat") return { entries: [entry(path.slice(path.lastIndexOf("/") + 1), files.stat(path))] };
    if (op === "list") return { entries: files.list(path).map(([name, node]) => entry(name, node)) };
    if (op === "write" || op === "append") files.write(path, data, { append: op === "append", makeParents: recursive });
    else if (op === "mkdir") files.makeDir(path, recursive);
    else if (op === "remove") files.remove(path, recursive);
    else if (op === "rename") files.rename(path, to);
    else throw new FileError("EINVAL", path);
    return {};
  } catch (error) {
    if (!(error instanceof FileError)) throw error;
    return { error: { name: error.code, message: error.reason } };
  }
}
