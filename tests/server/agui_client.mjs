// A conversation through AG-UI's reference client, which also verifies the order of the events.
import { createRequire } from "node:module";

const [modules, url, token, refund] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${modules}/`)("@ag-ui/client");
const connect = () => new HttpAgent({ url, threadId: "t", headers: { Authorization: `Bearer ${token}` } });
const agent = connect();
const seen = { deltas: 0, outcomes: [] };
const subscriber = {
  onTextMessageContentEvent: () => void seen.deltas++,
  onRunFinishedEvent: ({ event }) => void seen.outcomes.push(event.outcome),
};

async function say(id, content) {
  agent.addMessage({ id, role: "user", content });
  await agent.runAgent({}, subscriber);
}

await say("1", "Hello.");
await say("2", refund);
const [interrupt] = seen.outcomes.at(-1).interrupts;
await agent.runAgent({ resume: [{ interruptId: interrupt.id, status: "resolved", payload: { approved: true } }] }, subscriber);
await say("3", "Thanks.");
const reloaded = connect();
await reloaded.runAgent();
console.log(JSON.stringify({ ...seen, messages: agent.messages, reloaded: reloaded.messages }));
