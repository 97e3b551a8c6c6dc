import { invalid } from "../base/failure.ts";
import { readText, type Environment } from "./environment.ts";
import { ownerTag, readNames } from "./names.ts";
import { readPluginConfig, type PluginConfig } from "./node.ts";

/** What a StorageClass and its Secret would say about the way to the back end. */
interface Connection {
  backend: "ovirt" | "heketi-file";
  url?: string;
  user?: string;
  credentials: Record<string, string>;
}

interface CsiConfig extends PluginConfig, Connection {
  tag: string;
}

/** Credentials go by the name of their Secret key, and reach the back end's driver as they were typed. */
const HEKETI_KEYS = { key: "HEKETI_KEY", "ca.crt": "HEKETI_CA_BUNDLE" };
const OVIRT_KEYS = {
  ovirt_url: "OVIRT_URL",
  ovirt_username: "OVIRT_USERNAME",
  ovirt_password: "OVIRT_PASSWORD",
  ovirt_ca_bundle: "OVIRT_CA_BUNDLE",
  ovirt_insecure: "OVIRT_INSECURE",
};

function readCredentials(environment: Environment, variables: Record<string, string>): Record<string, string> {
  const given = Object.entries(variables).filter(([, variable]) => readText(environment, variable));
  return Object.fromEntries(given.map(([key, variable]) => [key, environment[variable] ?? ""]));
}

function readConnection(environment: Environment): Connection {
  const url = readText(environment, "HEKETI_URL");
  const isOvirt = readText(environment, "OVIRT_URL") !== undefined;
  if (isOvirt === (url !== undefined)) {
    throw invalid(
      `${isOvirt ? "both OVIRT_URL and HEKETI_URL are" : "neither OVIRT_URL nor HEKETI_URL is"} set`,
      "Set one of them. Each back end needs a plugin of its own.",
    );
  }
  if (!isOvirt) {
    const user = readText(environment, "HEKETI_USER") ?? "admin";
    return { backend: "heketi-file", url, user, credentials: readCredentials(environment, HEKETI_KEYS) };
  }
  const missing = ["OVIRT_USERNAME", "OVIRT_PASSWORD"].find((variable) => !readText(environment, variable));
  if (missing) throw invalid(`${missing} is not set`, "Set it to that of an engine administrator.");
  return { backend: "ovirt", credentials: readCredentials(environment, OVIRT_KEYS) };
}

export function readCsiConfig(environment: Environment): CsiConfig {
  return {
    ...readPluginConfig(environment, "controller.sock"),
    ...readConnection(environment),
    // No cluster id is to be had, so the name alone tells one deployment's volumes from another's.
    tag: ownerTag("csi", readNames(environment).provisioner),
  };
}
