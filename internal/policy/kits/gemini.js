// Answers Gemini CLI's first questions, unless the user has.
const fs = require("fs");
const {update} = require("./state.js");

const env = process.env;
const dir = `${env.HOME}/.gemini`;

// The longest path counts, so a folder that the user distrusts stays so.
update(`${dir}/trustedFolders.json`, folders => { folders["/"] ??= "TRUST_FOLDER"; });
update(`${dir}/state.json`, state => { state.terminalSetupPromptShown = true; });

// The marker tells our choice of the key from the user's, so that a run without a key can take it back.
const marker = `${dir}/sbxd-chose-key`;
const byKey = "gemini-api-key";
const otherWay = env.GOOGLE_GENAI_USE_VERTEXAI || env.GOOGLE_GENAI_USE_GCA || env.GOOGLE_GEMINI_BASE_URL;
if (env.GEMINI_API_KEY && !otherWay) {
  const chosen = update(`${dir}/settings.json`, settings => {
    settings.security ??= {};
    settings.security.auth ??= {};
    settings.security.auth.selectedType ??= byKey;
  });
  if (chosen) fs.writeFileSync(marker, "");
} else if (fs.existsSync(marker)) {
  update(`${dir}/settings.json`, settings => {
    if (settings.security?.auth?.selectedType === byKey) delete settings.security.auth.selectedType;
  });
  fs.rmSync(marker, {force: true});
}
