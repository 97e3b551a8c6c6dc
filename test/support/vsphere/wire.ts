// Replies that the proxy gives in the simulator's place, worded as vCenter words them.
const escape = (text) => text.replace(/[<&>]/g, (character) => `&#${character.charCodeAt(0)};`);

function envelope(status, body) {
  const text = `<?xml version="1.0" encoding="UTF-8"?>
<soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
<soapenv:Body>
${body}
</soapenv:Body>
</soapenv:Envelope>`;
  return { status, headers: { "content-type": "text/xml; charset=utf-8" }, text };
}

/** A fault of vCenter's: in a reply if a call throws it, or as a task's error. `fields` are its elements. */
export class Refusal extends Error {
  constructor(type, message, fields = {}) {
    super(message);
    Object.assign(this, { type, fields });
  }

  get reply() {
    const fields = Object.entries(this.fields).map(([name, value]) => `<${name}>${escape(String(value))}</${name}>`);
    const detail = `<${this.type}Fault xmlns="urn:vim25" xsi:type="${this.type}">${fields.join("")}</${this.type}Fault>`;
    return envelope(
      500,
      `<soapenv:Fault><faultcode>ServerFaultCode</faultcode><faultstring>${escape(this.message)}</faultstring><detail>${detail}</detail></soapenv:Fault>`,
    );
  }
}

export const taskReply = (method, taskId) =>
  envelope(
    200,
    `<${method}Response xmlns="urn:vim25"><returnval type="Task">${taskId}</returnval></${method}Response>`,
  );

/** The SOAP method of a request's text. */
export const methodOf = (text) => /Body><(\w+)/.exec(text)?.[1];
