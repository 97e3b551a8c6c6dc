// For each back end: how to start its simulator, and the Secret and class that lead to it.
import { startHeketi } from "./heketi/simulator.ts";
import { startEngine } from "./ovirt/simulator.ts";

export const BACK_ENDS = {
  "heketi-block": {
    start: startHeketi,
    credentials: ({ key }) => ({ key }),
    parameters: ({ url }, secret) => ({
      resturl: url,
      restuser: "admin",
      restsecretname: secret.name,
      restsecretnamespace: secret.namespace,
    }),
  },
  "heketi-file": {
    start: startHeketi,
    credentials: ({ key }) => ({ key }),
    parameters: ({ url }, secret) => ({
      backend: "heketi-file",
      resturl: url,
      restuser: "admin",
      secretName: secret.name,
      secretNamespace: secret.namespace,
    }),
  },
  ovirt: {
    start: startEngine,
    credentials: ({ credentials }) => credentials,
    parameters: (_, secret) => ({
      storageDomainName: "nfs",
      secretName: secret.name,
      secretNamespace: secret.namespace,
    }),
  },
};
