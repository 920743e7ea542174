// The official TypeScript client. It takes a job as JSON, and prints all that it saw.
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

async function main({ mode, command, args, answers, calls, resources, prompts }) {
  const capabilities = { elicitation: {}, sampling: {}, roots: {} };
  const client = new Client({ name: "test", version: "1" }, { capabilities, versionNegotiation: { mode } });
  for (const [method, answer] of Object.entries(answers)) {
    client.setRequestHandler(method, () => answer);
  }
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const seen = { tools: (await client.listTools()).tools, results: [] };
  for (const [name, values] of calls) {
    seen.results.push(await client.callTool({ name, arguments: values }));
  }
  for (const uri of resources) {
    seen.results.push(await client.readResource({ uri }));
  }
  for (const name of prompts) {
    seen.results.push(await client.getPrompt({ name }));
  }
  await client.close();
  console.log(JSON.stringify(seen));
}

main(JSON.parse(process.argv[2]));
