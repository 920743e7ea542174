// Starts the command in its arguments with the official SDK, and makes one call for each line of input.
import { createRequire } from "node:module";
import process from "node:process";
import { createInterface } from "node:readline";

const [prefix, command, ...args] = process.argv.slice(2);
const require = createRequire(`${prefix}/`);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const patience = { timeout: 280_000 };
const client = new Client({ name: "hcp-tests", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }), patience);
const { tools } = await client.listTools({}, patience);
process.stdout.write(`${JSON.stringify(tools)}\n`);
for await (const line of createInterface({ input: process.stdin })) {
  const result = await client.callTool(JSON.parse(line), undefined, patience);
  process.stdout.write(`${JSON.stringify({ result })}\n`);
}
await client.close();
