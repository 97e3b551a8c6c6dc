import { heketiDescriptor } from "../heketi/descriptor.ts";

export default {
  ...heketiDescriptor("block"),
  parameters: ({ url }, secret) => ({
    resturl: url,
    restuser: "admin",
    restsecretname: secret.name,
    restsecretnamespace: secret.namespace,
  }),
};
