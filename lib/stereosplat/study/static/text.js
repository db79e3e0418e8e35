// The instructions and messages that participants read, in plain language.

const TRIAL_INSTRUCTIONS = {
  headset:
    "You will see two versions of a picture, one at a time. Pull a trigger to switch between them, as often as " +
    "you like. Press A or X to choose the one you are looking at.",
  free:
    "You will be inside two versions of a scene, one at a time. Stay seated, and look around and lean as you like. " +
    "Pull a trigger to switch between them. Press A or X to choose the one you are looking at. The question is " +
    "above you.",
  toggled:
    "Where two versions of a picture take turns in one place, press Space to switch between them, as often as you " +
    "like, and Enter to choose the one you are looking at.",
  "side by side": "Where two versions of a picture are side by side, click one, or press ← or →, to choose it.",
};

/** By notice name, a function of the step and the remaining seconds that returns { title, text }. */
export const NOTICES = {
  eyes: () => ({
    title: "A check of the headset",
    text:
      "Sit comfortably, and adjust the headset until this is sharp. Squeeze a grip to bring it in front of you.\n\n" +
      "You will be asked to close one eye, and to push a thumbstick the way an arrow points.",
  }),
  "eyes again": () => ({
    title: "Once more",
    text: "Some arrows did not match. Check which eye is to be closed, and keep it closed while you answer.",
  }),
  stereogram: () => ({
    title: "Seeing depth",
    text:
      "Open both eyes. In each field of dots, a disc floats in front: at the top, bottom, left or right. " +
      "It may take a few seconds to appear.\n\nPush a thumbstick towards it. If you see none, guess.",
  }),
  tutorial: ({ display, layouts }) => ({
    title: "How it works",
    text: [
      ...(display === "monitor" ? [...new Set(layouts)] : [display]).map((name) => TRIAL_INSTRUCTIONS[name]),
      "There is no right answer and no time limit. Two practice rounds come first.",
    ].join("\n\n"),
  }),
  start: ({ trials }) => ({
    title: "Ready to begin",
    text: `There are ${trials} comparisons. If you feel unwell, stop and tell the researcher.`,
  }),
  break: (_, seconds) => ({
    title: "Take a break",
    text: seconds > 0 ? `Rest your eyes. You can go on in ${seconds} s.` : "Go on when you are ready.",
  }),
  part: () => ({ title: "This part is done", text: "Tell the researcher, who will set up the next one." }),
};

/** The captions of the screening tasks, by the step's `prompt`: the open eye, or "disc". */
export const PROMPTS = {
  left: { title: "Close your RIGHT eye", text: "Push a thumbstick the way the arrow points." },
  right: { title: "Close your LEFT eye", text: "Push a thumbstick the way the arrow points." },
  disc: { title: "Where is the floating disc?", text: "Push a thumbstick up, down, left or right." },
};

/** Shown beyond the radius of the `free` condition. */
export const MOVE_BACK_MESSAGE = { title: "Move back to where you started", text: "Or squeeze a grip to start from here." };

export const MODEL_ERROR_TEXT =
  "A scene could not be loaded, so this comparison was stopped without an answer. Please tell the researcher.";

/** The last screen, by the participant's status. */
export const END_MESSAGES = {
  finished: { title: "Thank you", text: "You have finished, and all your answers are saved." },
  declined: { title: "Thank you", text: "You have chosen not to take part." },
  withdrawn: { title: "Thank you", text: "You have been withdrawn, and your answers are erased." },
  "screened out": { title: "Thank you", text: "The session ends here. Please tell the researcher." },
  "failed the eye check": { title: "The headset needs a look", text: "Please tell the researcher." },
};

/** Shown while the next step needs another device, by that device. */
export const OTHER_DEVICE_MESSAGES = {
  headset: { title: "This part needs the headset", text: "Open this page in its browser, with the same code." },
  monitor: { title: "This part needs a monitor", text: "Open this page on the computer, with the same code." },
};

/** Shown while the server is unreachable. */
export const WAITING_MESSAGE = {
  title: "Waiting for the server",
  text: "Your answers are kept. Leave this open, and it will go on by itself.",
};
