import type { BackendType } from "../backends/backend-type.ts";
import type { Names } from "../config/names.ts";

/** All that reading a stored object depends on. */
export interface Reader {
  names: Names;
  backendTypes: readonly BackendType[];
}
