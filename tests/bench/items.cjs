// `items.cjs PORT RECORD` answers `GET /item?n=N` with RECORD, in which N replaces the `#`s.
// It parses next to nothing, so that the cores are left to those who are measured.
// On SIGINT it prints the numbers that it was asked for.

const net = require("node:net");

const [port, record] = process.argv.slice(2);
const [before, stamp, after] = record.split(/(#+)/);
const head = `HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: ${record.length}`;
/** @type {number[]} */
const asked = [];

/** @param {net.Socket} socket */
function serve(socket) {
  let unread = "";
  socket.setEncoding("latin1").on("error", () => socket.destroy());
  socket.on("data", (text) => {
    const requests = (unread + text).split("\r\n\r\n");
    unread = requests.pop() ?? "";
    for (const request of requests) {
      const n = Number.parseInt(request.slice(request.indexOf("n=") + 2), 10);
      asked.push(n);
      socket.write(`${head}\r\n\r\n${before}${String(n).padStart(stamp.length, "0")}${after}`);
    }
  });
}

const server = net.createServer({ noDelay: true }, serve).listen(Number(port), "127.0.0.1");
process.once("SIGINT", () => {
  server.close();
  process.stdout.write(JSON.stringify(asked), () => process.exit());
});
