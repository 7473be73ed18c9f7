// Runs one script. The request is JSON on stdin; the reply goes between two copies of its marker.
const fs = require('fs');
const os = require('os');
const path = require('path');
const url = require('url');
const vm = require('vm');

function revive(_, value) {
  if (value?.['$fnrunner.int']) {
    return BigInt(value['$fnrunner.int']);
  }
  if (value?.['$fnrunner.float']) {
    return Number(value['$fnrunner.float'].replace('Inf', 'Infinity'));
  }
  return value;
}

function plain(_, value) {
  if (typeof value === 'bigint') {
    return { '$fnrunner.int': String(value) };
  }
  if (typeof value === 'number' && !Number.isFinite(value)) {
    return { '$fnrunner.float': String(value) };
  }
  return value;
}

// A .js file is a module if it does not compile as CommonJS for that reason.
function isModule(name, source) {
  if (/\.[cm]js$/.test(name)) {
    return name.endsWith('.mjs');
  }
  try {
    vm.compileFunction(source.replace(/^#!/, '//'));
  } catch (error) {
    return /import|export|await/.test(error.message);
  }
  return false;
}

async function run(request, dir, file) {
  const source = Buffer.from(request.source, 'base64').toString();
  const esm = isModule(request.name, source);
  const exportMain = esm ? 'export const fnrunnerMain' : 'module.exports.fnrunnerMain';
  file.path = path.join(dir, esm ? 'script.mjs' : 'script.cjs');
  fs.symlinkSync('/dependencies/node_modules', path.join(dir, 'node_modules'));
  fs.writeFileSync(file.path, source + '\n;' + exportMain + ' = typeof main === "function" ? main : undefined');
  const script = esm ? await import(url.pathToFileURL(file.path)) : require(file.path);
  const main = [script.main, script.fnrunnerMain, script.default, script].find((f) => typeof f === 'function');
  if (!main) {
    throw request.name + ' must define main(resourceList)';
  }
  return JSON.stringify((await main(request.list)) ?? request.list, plain);
}

// describe returns an error's text with the script's own name, and none of our frames.
function describe(error, name, dir, file) {
  let text = String(error?.stack ?? error);
  // Only a check of the file tells where a module's syntax error is.
  if (error instanceof SyntaxError && !text.includes(dir)) {
    const check = require('child_process').spawnSync(process.execPath, ['--check', file.path]);
    text = String(check.stderr).trim() || text;
  }
  const lines = text.replaceAll('file://' + dir, dir).replaceAll(file.path, () => name).split('\n');
  return lines.filter((line) => !/^\s+at .*(node:|\[eval\])/.test(line)).join('\n') + '\n';
}

// reportStack runs in a worker thread, since a busy script blocks the main one. It prints where the script is.
function reportStack({ name, reportAfter }) {
  const { setTimeout } = require('timers');
  const session = new (require('inspector').Session)();
  const ownScripts = new Set();
  const report = (text) => {
    require('fs').writeSync(2, name + ' is about to time out' + text + '\n');
    session.disconnect();
    process.exit(); // This ends only the worker.
  };
  session.on('Debugger.scriptParsed', ({ params }) => /\/script\.[cm]js$/.test(params.url) && ownScripts.add(params.scriptId));
  session.on('Debugger.paused', ({ params }) => {
    const frames = params.callFrames.filter((frame) => ownScripts.has(frame.location.scriptId));
    report(frames.map((frame) => `\n    at ${frame.functionName} (${name}:${frame.location.lineNumber + 1})`).join(''));
  });
  setTimeout(() => {
    session.connectToMainThread();
    session.post('Debugger.enable');
    session.post('Debugger.pause');
    setTimeout(report, 300, ', while it waits for a promise or for I/O');
  }, reportAfter - Date.now());
}

// watchTimeout starts that worker. It adds a quarter to the cost of a call, so a long timeout does without it.
function watchTimeout({ name, reportAfter }) {
  if (reportAfter <= 60) {
    const settings = JSON.stringify({ name, reportAfter: Date.now() + 1000 * reportAfter });
    new (require('worker_threads').Worker)(`(${reportStack})(${settings})`, { eval: true }).unref();
  }
}

const chunks = [];
process.stdin.on('data', (chunk) => chunks.push(chunk));
process.stdin.on('end', () => {
  const request = JSON.parse(Buffer.concat(chunks), revive);
  const reply = process.stdout.write.bind(process.stdout);
  process.stdout.write = process.stderr.write.bind(process.stderr);
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'script-'));
  const file = {};
  const succeed = (text) => reply(request.marker + text + request.marker, () => process.exit(0));
  const fail = (error) => process.stderr.write(describe(error, request.name, dir, file), () => process.exit(1));
  process.on('exit', () => fs.rmSync(dir, { recursive: true, force: true }));
  process.on('uncaughtException', fail);
  watchTimeout(request);
  run(request, dir, file).then(succeed, fail);
});
