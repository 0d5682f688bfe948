// Edits the JSON files in which an agent keeps its state. Other sandboxes may be using them.
const crypto = require("crypto");
const fs = require("fs");

// update calls change with the file's content, and replaces the file in one step if that has changed. Comments above
// the content stay. A file that cannot be parsed or replaced is left as it is, and the agent then asks its question.
exports.update = (path, change) => {
  const temporary = `${path}.sbxd-${crypto.randomBytes(8).toString("hex")}`;
  try {
    const text = fs.existsSync(path) ? fs.readFileSync(path, "utf8") : "";
    const [comments] = text.match(/^(\s*\/\/.*\n)*/);
    const state = JSON.parse(text.slice(comments.length).trim() || "{}");
    const before = JSON.stringify(state);
    change(state);
    if (JSON.stringify(state) === before) return false;
    fs.writeFileSync(temporary, comments + JSON.stringify(state, null, 2) + "\n", {mode: 0o600});
    fs.renameSync(temporary, path);
    return true;
  } catch {
    fs.rmSync(temporary, {force: true});
    return false;
  }
};
