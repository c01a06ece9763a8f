// Times a wasm build beside onnxruntime-web, on one thread, in this Node:
//
//   npm install onnxruntime-web
//   netkiln compile model.onnx --target wasm -o build/web
//   node benchmarks/wasm.mjs model.onnx build/web

import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const [file, folder] = process.argv.slice(2);
const ort = createRequire(resolve("package.json"))("onnxruntime-web");
const { prefix } = JSON.parse(await readFile(resolve(folder, "manifest.json")));
const { load, entries } = await import(pathToFileURL(resolve(folder, `${prefix}.mjs`)));
const ROUNDS = 10, RUNS = 10;

const inputs = {}, feeds = {};
for (const { name, shape } of entries[0].inputs) {
  inputs[name] = Float32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => Math.sin(i));
  feeds[name] = new ort.Tensor("float32", inputs[name], shape);
}
ort.env.wasm.numThreads = 1;
const net = await load();
const session = await ort.InferenceSession.create(await readFile(file), { logSeverityLevel: 3 });
const entrants = { netkiln: () => net.run(inputs), "onnxruntime-web": () => session.run(feeds) };

const [ours, theirs] = [net.run(inputs), await session.run(feeds)];
const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
for (const [name, { data }] of Object.entries(theirs)) {
  const distance = largest(ours[name].map((value, i) => value - data[i])) / largest(data);
  if (!(distance <= 1e-4)) throw new Error(`output ${name} differs by ${distance}`);
}

// Entrants take turns. The first half of the rounds gives the optimising compiler time to finish.
const times = Object.fromEntries(Object.keys(entrants).map((name) => [name, []]));
for (let round = 0; round < ROUNDS; round++) {
  for (const [name, run] of Object.entries(entrants)) {
    for (let i = 0; i < RUNS; i++) {
      const start = process.cpuUsage();
      await run();
      const { user, system } = process.cpuUsage(start);
      if (round >= ROUNDS / 2) times[name].push((user + system) / 1000);
    }
  }
}
const median = (name) => times[name].sort((a, b) => a - b)[times[name].length >> 1];
for (const name in times) {
  console.log(`${name}: ${median(name).toFixed(2)} ms of CPU, ${(median(name) / median("netkiln")).toFixed(2)}x`);
}
