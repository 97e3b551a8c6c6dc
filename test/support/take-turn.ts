// Runs before each test file, and holds it back until turns.ts lets it begin.
import { once } from "node:events";
import { connect } from "node:net";
import { inject } from "vitest";

const turn = connect(inject("turnsPort"), "127.0.0.1");
await once(turn, "data");
turn.unref();
