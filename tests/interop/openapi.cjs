// Reads an OpenAPI description.
//   node openapi.cjs FILE example PATH   prints the example reply of POST PATH
//   node openapi.cjs FILE check SCHEMA   checks each line of stdin against the schema
const { readFileSync } = require("node:fs");
const Ajv = require("ajv");
const yaml = require("js-yaml");

const [file, action, name] = process.argv.slice(2);
const description = yaml.load(readFileSync(file, "utf8"), { schema: yaml.JSON_SCHEMA });

if (action === "example") {
  const { examples } = description.paths[name].post.responses["200"].content["application/json"];
  console.log(JSON.stringify(Object.values(examples)[0].value));
} else {
  // OpenAPI 3.0's `nullable`, as JSON Schema says it. Its boolean bounds are false here, the default.
  const convert = (key, schema) => {
    if (key.startsWith("exclusiveM") && schema === false) return undefined;
    if (typeof schema?.nullable !== "boolean") return schema;
    const { nullable, ...rest } = schema;
    return nullable ? { anyOf: [{ type: "null" }, rest] } : rest;
  };
  const components = JSON.parse(JSON.stringify(description.components), convert);
  const ajv = new Ajv({ strict: false, validateFormats: false, validateSchema: false });
  const check = ajv.compile({ components, $ref: `#/components/schemas/${name}` });
  const lines = readFileSync(0, "utf8").trim().split("\n");
  for (const line of lines) {
    if (!check(JSON.parse(line))) throw new Error(`${ajv.errorsText(check.errors)} in ${line}`);
  }
  console.log(lines.length);
}
