import { heketiDescriptor } from "../heketi/descriptor.ts";

export default {
  ...heketiDescriptor("file"),
  parameters: ({ url }, secret) => ({
    backend: "heketi-file",
    resturl: url,
    restuser: "admin",
    secretName: secret.name,
    secretNamespace: secret.namespace,
  }),
};
