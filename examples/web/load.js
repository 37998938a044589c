// Loads an export in onnxruntime-web, but only if its bytes are the ones that its manifest describes.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";

export { ort };

ort.env.wasm.numThreads = 1;

async function download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} could not be fetched (${response.status})`);
  return response;
}

export async function loadVerified(manifestUrl) {
  const manifest = await (await download(manifestUrl)).json();
  const modelUrl = new URL(encodeURIComponent(manifest.model_file), new URL(manifestUrl, location.href));
  const bytes = await (await download(modelUrl)).arrayBuffer();
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  const sha256 = Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
  if (sha256 !== manifest.model_sha256) {
    throw new Error(`${manifest.model_file} does not match the sha256 in its manifest`);
  }
  return { manifest, session: await ort.InferenceSession.create(new Uint8Array(bytes)) };
}
