// node start.mjs EXPORTED_FOLDER ORIGINAL_MODEL, after `npm install onnxruntime-node`
import { join } from "node:path";
import ort from "onnxruntime-node";
import { problems, readNote } from "./suits.mjs";

export async function start(folder, original) {
  const found = problems(folder, "onnxruntime", ort.env.versions.node);
  if (found.length) {
    console.error(`not using ${folder}: ${found.join("; ")}`);
    return ort.InferenceSession.create(original);
  }
  const { file, graph_optimization_level: graphOptimizationLevel } = readNote(folder).load;
  return ort.InferenceSession.create(join(folder, file), { graphOptimizationLevel });
}

const session = await start(process.argv[2], process.argv[3]);
const [{ name, shape }] = session.inputMetadata;
const sizes = shape.map((size) => (typeof size === "number" ? size : 1));
const ones = new Float32Array(sizes.reduce((a, b) => a * b, 1)).fill(1);
const outputs = await session.run({ [name]: new ort.Tensor(ones, sizes) });
console.log(outputs[session.outputNames[0]].data[0]);
