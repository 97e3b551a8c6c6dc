// The variables of OpenStack's own RC files, for `stowage csi`.
import { clean } from "../../base/text.ts";
import type { Variables } from "../backend-type.ts";

export const VARIABLES: Variables = {
  help: {
    OS_AUTH_URL: "Keystone's address",
    OS_APPLICATION_CREDENTIAL_ID: "An application credential",
    OS_APPLICATION_CREDENTIAL_SECRET: "Its secret",
    OS_USERNAME: "Or else a user",
    OS_PASSWORD: "That user's password",
    OS_USER_DOMAIN_NAME: "That user's domain",
    OS_USER_DOMAIN_ID: "The same, by id",
    OS_PROJECT_NAME: "The project, for a user",
    OS_PROJECT_ID: "The same, by id",
    OS_PROJECT_DOMAIN_NAME: "That project's domain",
    OS_PROJECT_DOMAIN_ID: "The same, by id",
    OS_REGION_NAME: "The region, if the cloud has several",
    OS_INTERFACE: "public (the default) or internal",
    OS_CA_BUNDLE: "The cloud's CA, as PEM text",
    OS_INSECURE: "true skips the certificate check",
  },
  // Without its prefix, each variable is a key of clouds.yaml. JSON is YAML.
  read({ OS_CA_BUNDLE: ca, ...values }, secret) {
    const pairs = Object.entries(values).map(([variable, value]) => [
      variable.replace("OS_", ""),
      variable === "OS_PASSWORD" ? value.replace(/[\r\n]+$/, "") : clean(value),
    ]);
    const clouds = JSON.stringify({ clouds: { variables: Object.fromEntries(pairs) } });
    return {
      endpoint: { secret },
      credentials: { "clouds.yaml": clouds, ...(ca && { "ca.crt": ca }) },
      parameters: {},
    };
  },
};
