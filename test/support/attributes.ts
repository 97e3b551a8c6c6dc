// What a user does with VolumeAttributesClasses.
import { unique } from "./rig.ts";
import { driverOf } from "./snapshots.ts";

/** Resolves with its name. */
export async function addAttributesClass(rig, parameters, name = unique("attributes")) {
  const fields = { metadata: { name }, driverName: driverOf(rig), parameters };
  await rig.api.request("POST", "/apis/storage.k8s.io/v1/volumeattributesclasses", fields);
  return name;
}

export const askForAttributes = (rig, claim, name) => rig.patch(claim, { spec: { volumeAttributesClassName: name } });

/** Resolves with the claim, once no change is left and it has that class. */
export const whenModified = (rig, claim, name, how?) =>
  rig.when(claim, ({ status }) => status.currentVolumeAttributesClassName === name && !status.modifyVolumeStatus, how);
