// Answers Copilot's question about the folder. The sandbox is what confines a project.
const {update} = require("./state.js");

update(`${process.env.HOME}/.copilot/config.json`, config => {
  config.trustedFolders = [...new Set(config.trustedFolders).add("/")];
});
