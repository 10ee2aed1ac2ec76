/** `npm run types` writes the file from the API's OpenAPI document. A build does not read it. */
import type { components } from "../../.cache/api";

export type Schemas = components["schemas"];
