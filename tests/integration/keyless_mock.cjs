// Serves the Sigstore project's mock Fulcio and Rekor, and `openssl ts`, on loopback. Writes their trust roots to the
// current folder, prints the port, and ends with its stdin.
const { execFileSync } = require("child_process");
const crypto = require("crypto");
const fs = require("fs");
const http = require("http");
const fulcio = require("@sigstore/mock/dist/fulcio");
const rekor = require("@sigstore/mock/dist/rekor");

const newKey = () => crypto.generateKeyPairSync("ec", { namedCurve: "P-256" });
const sha256 = (data, form) => crypto.createHash("sha256").update(data).digest(form);
const openssl = (line) => execFileSync("openssl", line.split(" "), { stdio: "pipe" });
const validFor = { start: "2020-01-01T00:00:00Z" };
const url = "http://localhost";

const log = ({ publicKey }) => ({
  baseUrl: url,
  hashAlgorithm: "SHA2_256",
  publicKey: { rawBytes: publicKey.toString("base64"), keyDetails: "PKIX_ECDSA_P256_SHA_256", validFor },
  logId: { keyId: sha256(publicKey, "base64") },
});
const authority = (...chain) => ({
  subject: { organization: "example", commonName: "example" },
  uri: url,
  certChain: { certificates: chain.map((der) => ({ rawBytes: der.toString("base64") })) },
  validFor,
});

function timestampAuthority() {
  const issue = (name, rest) => {
    const key = `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout ${name}.key`;
    openssl(`req -x509 -nodes ${key} -subj /CN=${name} -out ${name}.pem ${rest}`);
    return new crypto.X509Certificate(fs.readFileSync(`${name}.pem`)).raw;
  };
  const root = issue("root", "-addext keyUsage=critical,keyCertSign");
  const usage = "-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=critical,timeStamping";
  const settings = "serial=serial signer_cert=tsa.pem signer_key=tsa.key default_policy=1.3.6.1.4.1.32473.1";
  const lines = `[tsa] default_tsa=a [a] ${settings} digests=sha256 signer_digest=sha256 ess_cert_id_alg=sha256 `;
  fs.writeFileSync("tsa.cnf", lines.replaceAll(" ", "\n"));
  fs.writeFileSync("serial", "01");
  return authority(issue("tsa", `-CA root.pem -CAkey root.key ${usage}`), root);
}

// The mock logs what it is sent, while a real Rekor stores only digests of the envelope.
function asStored(body) {
  const { apiVersion, kind, spec } = JSON.parse(body);
  const { envelope, verifiers } = spec.proposedContent;
  const { payload, signatures } = JSON.parse(envelope);
  const hash = (data) => ({ algorithm: "sha256", value: sha256(data, "hex") });
  const stored = {
    envelopeHash: hash(envelope),
    payloadHash: hash(Buffer.from(payload, "base64")),
    signatures: [{ signature: signatures[0].sig, verifier: verifiers[0] }],
  };
  return JSON.stringify({ apiVersion, kind, spec: stored });
}

// The mock leaves out this check of a real Fulcio.
function provesPossession(body) {
  const { credentials, publicKeyRequest: request } = JSON.parse(body);
  const { sub } = JSON.parse(Buffer.from(credentials.oidcIdentityToken.split(".")[1], "base64url"));
  return crypto.verify("sha256", Buffer.from(sub), request.publicKey.content, Buffer.from(request.proofOfPossession, "base64"));
}

async function main() {
  const ctlog = await fulcio.initializeCTLog(newKey());
  const ca = await fulcio.initializeCA(newKey(), ctlog);
  const tlog = await rekor.initializeTLog(url, newKey());
  const [certify, enter] = [fulcio.fulcioHandler(ca, { subjectClaim: "workflow_url" }), rekor.rekorHandler(tlog)];
  const root = {
    mediaType: "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
    certificateAuthorities: [authority(ca.rootCertificate)],
    ctlogs: [log(ctlog)],
    tlogs: [log(tlog)],
    timestampAuthorities: [timestampAuthority()],
  };
  fs.writeFileSync("trusted_root.json", JSON.stringify(root));
  fs.writeFileSync("without_log.json", JSON.stringify({ ...root, tlogs: [] }));

  const answer = (path, body) => {
    if (path === certify.path && provesPossession(body)) return certify.fn(body.toString());
    if (path === enter.path) return enter.fn(asStored(body));
    if (path !== "/timestamp") return { statusCode: 400, response: "" };
    fs.writeFileSync("query", body);
    return { statusCode: 200, response: openssl("ts -reply -config tsa.cnf -queryfile query") };
  };
  const server = http.createServer(async (request, reply) => {
    const { statusCode, response } = await answer(request.url, Buffer.concat(await request.toArray()));
    reply.writeHead(statusCode).end(response);
  });
  server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
  process.stdin.on("end", () => process.exit()).resume();
}

main();
